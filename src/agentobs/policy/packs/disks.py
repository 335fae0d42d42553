"""Starter rules for commands that erase or repartition a disk."""

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "disks",
        "no-disk-wipe",
        "block",
        "This erases a disk or volume. Inspect it with lsblk, work on an image file, or give the user the command to "
        "run.",
        commands="""
        mkfs*|mke2fs|mkswap|mkntfs|mkdosfs|newfs* ... /dev/*|$*|*$_* !-n
        ddrescue * /dev/*
        wipefs -a|--all|-o|--offset !-n !--no-act
        blkdiscard|nwipe|diskpart|format-volume|clear-disk|remove-partition|initialize-disk|remove-virtualdisk
        format ?:*
        diskutil erase*|zerodisk|randomdisk|secureerase|partitiondisk|reformat
        diskutil apfs|ap delete*|erase*
        asr restore --erase
        sgdisk -Z|-z|--zap|--zap-all|-o|--clear|-d|--delete
        sfdisk --delete
        parted ... mklabel|mktable|rm
        gpart destroy|delete
        zfs|zpool destroy|labelclear !-n
        lvremove|vgremove|pvremove !-t !--test
        lvm lvremove|vgremove|pvremove
        btrfs subvolume|subvol|sub delete|del
        cryptsetup ... luksformat|erase|lukserase|lukskillslot
        mdadm --zero-superblock
        hdparm --security-erase*|--trim-sector-ranges
        nvme format|sanitize|delete-ns|write-zeroes
        badblocks -w
        """,
        access="write delete",
        paths="""
        /dev/sd* /dev/hd* /dev/vd* /dev/xvd* /dev/nvme* /dev/mmcblk* /dev/disk* /dev/rdisk* /dev/disk/** /dev/md*
        /dev/dm-* /dev/mapper/* /dev/loop* /dev/ada* /dev/vg*/* /dev/mem **/PhysicalDrive*
        """,
    ),
    StarterRule(
        "disks",
        "no-repartitioning",
        "needs_approval",
        "This changes a disk's layout or rolls it back. List it with `lsblk` or `fdisk -l`, and ask the user first.",
        commands="""
        fdisk|gdisk|cfdisk|sfdisk ... /dev/* !-l !--list !-d !--dump !-J !--json !-s !-V !-n !--no-act
        parted ... mkpart|resizepart
        lvreduce|pvcreate !-t !--test
        zfs rollback
        zpool create !-n
        mdadm --create|-C
        """,
    ),
)
